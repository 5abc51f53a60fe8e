"""The benchmark's bookkeeping, with its trainings replaced by known curves."""

from Testing.benchmarks import curriculum


def test_runs_are_kept_and_paired_by_seed(tmp_path, monkeypatch, capsys):
    def run(rows, regime, folder, steps, *, curriculum, seed, **settings):
        folder.mkdir()
        pace = 100 * (seed + 1) * (1 if curriculum == "none" else 0.5)
        dice = 0.5 + seed / 10 + (curriculum != "none") / 50
        return {"dice": dice, "folded": 0, "curve": [(0, 0.4), (pace, 0.5), (steps, 0.5)], "cpu_seconds": 1}

    monkeypatch.setattr(curriculum, "regime_rows", lambda *arguments: None)
    monkeypatch.setattr(curriculum, "one_run", run)
    for _ in range(2):
        curriculum.main(["ablation", "--out", str(tmp_path), "--arms", "none", "all", "--regimes", "atlas"])
        assert "| +0.0200 ± 0.0000 | 90 | 0.5000 ± 0.0000 |" in capsys.readouterr().out
    assert len(list(tmp_path.iterdir())) == 12
