"""Run the Lightning example, note each step's seeds, and at the step DIE_AT kill rank 1."""

import json
import os
import signal

import lightning
import train_lightning


class Watcher(lightning.Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if (trainer.global_rank, str(trainer.global_step)) == (1, os.environ.get("DIE_AT")):
            os.kill(os.getpid(), signal.SIGKILL)
        with open(f"seeds-{trainer.global_rank}.jsonl", "a") as file:
            seeds = batch.n_id[: batch.batch_size].tolist()
            print(json.dumps([trainer.current_epoch, trainer.global_step, seeds]), file=file)


train_lightning.main(train_lightning.arguments(), Watcher())
