from pathlib import Path

import nbclient
import nbformat


def test_the_tour_runs_from_top_to_bottom(tmp_path):
    tour = nbformat.read(Path(__file__).parents[1] / "notebooks" / "tour.ipynb", as_version=4)
    nbclient.NotebookClient(tour, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in tour.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    assert len(shown) == 4
    assert all({"application/vnd.jupyter.widget-view+json", "text/html", "text/plain"} <= set(data) for data in shown)
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Race on a[" in printed
    assert float(printed.rpartition("largest error:")[2]) < 0.05
