from prime_rl import Config

OrchestratorConfig = Config
