"""The subcommands of `memt5`. They import torch only when they run, so that `--help` answers at once."""
