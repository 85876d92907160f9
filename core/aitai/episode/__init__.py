"""The episode: the agent edits a workspace with tools, then submits it as a job."""
