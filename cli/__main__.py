"""`python -m libreseg_cli`, which torchrun can start."""

from libreseg_cli.main import main

main()
