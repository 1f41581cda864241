"""``python -m streamica`` is the ``streamica`` command."""

from streamica.cli import main

main()
