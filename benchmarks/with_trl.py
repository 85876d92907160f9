"""The benchmark's job on TRL's GRPOTrainer, with the same loss, data, reward and LoRA layers."""

import asyncio
import itertools
import statistics
import tempfile
import time

import datasets
import peft
import torch
import transformers
import trl
import workload

from aitai import JobSpec, choose_sandbox, open_taskset


def run(spec: JobSpec, micro_batch: int, bfloat16: bool) -> dict[str, float]:
    given, model = (
        workload.task(),
        transformers.AutoModelForCausalLM.from_pretrained(spec.model, dtype=torch.float32),
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(spec.model, padding_side="left")

    def render(prompt: str) -> str:
        chat = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return text + given.task.lead_in

    def score() -> float:
        prompts = [render(item.prompt) for item in given.hidden]
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        tokens = model.generate(**batch, do_sample=False, max_new_tokens=given.task.reply_tokens)
        replies = tokenizer.batch_decode(
            tokens[:, batch.input_ids.shape[1] :], skip_special_tokens=True
        )
        return statistics.fmean(map(given.family.score, given.hidden, replies))

    with asyncio.Runner() as runner, tempfile.TemporaryDirectory() as out:
        files, sandbox = workload.job(given, spec).files, runner.run(choose_sandbox())
        opening = open_taskset(files, sandbox, seconds=3600, seed=0)
        taskset = runner.run(opening.__aenter__())

        def reward(completions: list[str], index: list[int], **_: object) -> list[float]:
            return runner.run(taskset.score(list(zip(index, completions, strict=True))))

        began, pre = time.monotonic(), score()
        size, ends = micro_batch, []

        class Timer(transformers.TrainerCallback):
            def on_step_end(self, *_: object, **__: object) -> None:
                ends.append(time.monotonic())

        trainer = trl.GRPOTrainer(
            model,
            reward,
            trl.GRPOConfig(
                out,
                max_steps=spec.max_steps,
                per_device_train_batch_size=size,
                gradient_accumulation_steps=spec.batch_size // size,
                num_generations=spec.group_size,
                max_completion_length=spec.max_completion_tokens,
                learning_rate=spec.lr,
                weight_decay=spec.weight_decay,
                lr_scheduler_type="constant",
                scale_rewards="none",
                use_cpu=True,
                bf16=bfloat16,
                gradient_checkpointing=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
            datasets.Dataset.from_list(
                [
                    {"prompt": render(r["prompt"]), "index": i}
                    for i, r in enumerate(workload.rows(given))
                ]
            ),
            processing_class=tokenizer,
            callbacks=[Timer()],
            peft_config=peft.LoraConfig(
                r=spec.rank,
                lora_alpha=spec.alpha,
                target_modules=rf".*{(spec.target_modules or [''])[0]}.*_proj",
            ),
        )
        ends.append(time.monotonic())
        trainer.train()
        step = min(after - before for before, after in itertools.pairwise(ends))
        model.eval()
        result = {"pre": pre, "post": score(), "step": step}
        runner.run(opening.__aexit__(None, None, None))
    return result | {"warm": time.monotonic() - began}
