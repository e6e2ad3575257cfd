"""``python -m rlmg_baselines`` is ``rlmg``."""

from rlmg_baselines.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
