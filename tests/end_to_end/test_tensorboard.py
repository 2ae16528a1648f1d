"""The TensorBoard that is installed with the product can read its runs."""

import subprocess
import sys

from support.training_runs import train


def test_tensorboard_starts_and_finds_the_losses(tmp_path):
    train(tmp_path)
    command = [sys.executable, "-m", "tensorboard.main", "--inspect", f"--logdir={tmp_path}"]
    report = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert report.returncode == 0, report.stderr
    assert "critic_loss" in report.stdout
