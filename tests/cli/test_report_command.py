from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

AWKWARD = ["<script>alert(1)</script>", r"$\frac{ {{7*7}} & 価格$"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_is_self_contained_and_names_stay_text(dprox, houses):
    names = {"area": AWKWARD[0], "rooms": AWKWARD[1], "price": "<i>price"}
    houses.rename(columns=names).to_csv("houses.csv", index=False)
    dprox("fit houses.csv --target <i>price --out model")
    assert dprox("report model --out report.html").status == 0
    page = Page("report.html")
    assert not page.tags & {"script", "i", "link"}
    assert {*AWKWARD, "Cross-validation", "Coefficient path", "Convergence"} <= set(page.texts)
    assert len(page.links) == 3
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
    path_plot = ElementTree.fromstring(b64decode(page.links[1].split(",")[1]))
    assert set(AWKWARD) <= set(path_plot.itertext())
    assert "already exists" in dprox("report model --out report.html").error


def test_classes_get_a_column_each_and_failure_is_stated(dprox, houses):
    dprox("fit houses.csv --target town --alpha 0.01 --solver ista --max-iter 2 --out model")
    dprox("report model --out report.html")
    assert {"Ayr", "Bath", "Cork", "The fit did not converge."} <= set(Page("report.html").texts)


def test_a_model_without_features(dprox, houses):
    dprox("fit houses.csv --target price --alpha 1000 --out model")
    dprox("report model --out report.html")
    assert any("the model is its intercept" in text for text in Page("report.html").texts)


def test_features_come_first_by_effect_and_levels_stay_with_their_column(dprox, houses):
    dprox("fit houses.csv --target price --l1-ratio 0.1 --alpha 0.01 --out model")
    dprox("report model --out report.html")
    texts = [text.strip() for text in Page("report.html").texts]
    order = ["Selected features", "area", "rooms", "town", "Bath", "noise", "Convergence"]
    assert sorted(order, key=texts.index) == order
    assert texts.index("town") < texts.index("Cork") < texts.index("noise")
