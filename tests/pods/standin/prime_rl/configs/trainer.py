from prime_rl import Config

TrainerConfig = Config
