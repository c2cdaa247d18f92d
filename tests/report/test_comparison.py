import io

import matplotlib
import pytest
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image

from segaug.report import comparison
from segaug.report.drawing import figure
from segaug.training.differences import Outcome, summarise


def summary(seeds, classes=("<b>a&b</b>", r"$\broken{$", "道路")):
    def outcomes(mious):
        return [Outcome(miou, dict.fromkeys(classes, miou) | {"absent": None}, 1) for miou in mious]

    mious = {"plain": [0.50, 0.52, 0.54], "$x_1$": [0.53, 0.56, 0.59], "same": [0.49, 0.53, 0.54]}
    variants = {name: outcomes(values[:seeds]) for name, values in mious.items()}
    return summarise(variants) | {"seeds": list(range(seeds))}


def test_the_plot_holds_paired_differences_in_points(tmp_path, monkeypatch):
    plots = []
    monkeypatch.setattr(comparison, "save_png", lambda plot, path: plots.append(plot))
    comparison.plot_comparison(summary(3), tmp_path / "plot.png")
    overall, by_class = plots[0].axes
    assert overall.lines[0].get_xdata() == pytest.approx([3, 4, 5])
    # Student's t with two degrees of freedom is 4.303, and the standard error is 1/√3.
    assert overall.collections[0].get_segments()[0][:, 0] == pytest.approx([1.516, 6.484], abs=1e-3)
    assert overall.texts[0].get_text() == "+4.00"
    assert "within noise" in overall.texts[1].get_text()
    labels = overall.get_yticklabels() + by_class.get_yticklabels()
    assert {"$x_1$", "<b>a&b</b>", "道路"} < {label.get_text() for label in labels}
    assert not any(label.get_parse_math() for label in labels)


@pytest.mark.parametrize(("seeds", "classes"), [(1, 2), (3, 0), (3, 3000)])
def test_any_size_gives_a_modest_picture(seeds, classes, tmp_path):

    names = [rf"$\broken{{$ {index}" for index in range(classes)]
    comparison.plot_comparison(summary(seeds, names), tmp_path / "plot.png")
    assert max(Image.open(tmp_path / "plot.png").size) < 1500
    assert matplotlib.rcParams["text.parse_math"]  # The style does not leak.


def test_an_installed_font_draws_other_scripts():
    fonts = map(FT2Font, font_manager.findSystemFonts())
    if not any(font.get_char_index(ord("道")) for font in fonts):
        pytest.skip("needs a font with Chinese characters")

    def drawn(text):
        with figure((1, 1), [text]) as plot:
            plot.text(0.5, 0.5, text)
            plot.savefig(content := io.BytesIO(), format="raw")
        return content.getvalue()

    assert drawn("道") != drawn("路")  # Their placeholders would be the same.
