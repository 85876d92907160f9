import json

TrainingSample = TrainingBatch = dict


class FileSystemTrainingBatchSender:
    def __init__(self, run):
        self._run = run

    async def send(self, batch):
        (self._run / "draft").write_text(json.dumps(batch["examples"]))
        (self._run / "draft").rename(self._run / f"batch_{batch['step']}")
