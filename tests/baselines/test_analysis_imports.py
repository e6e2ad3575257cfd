import subprocess
import sys


def test_analysis_loads_no_compiler():
    script = (
        "import sys; from rlmg_baselines import analysis\n"
        "analysis.omega([1, 3] * 10, 2, 4); analysis.mean_field_share(0.2, 0.5, 2)\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
