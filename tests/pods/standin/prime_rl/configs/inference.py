from prime_rl import Config

InferenceConfig = Config
