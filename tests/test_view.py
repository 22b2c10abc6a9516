from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st
from tiny import PAIR, nli_rows

from memt5.epr.logic import LABELS
from memt5.view.terminal import record_text

OWN_TAGS = {
    "html", "head", "meta", "title", "style", "body", "main", "div", "article", "h2", "h3", "mark", "sup", "small",
    "dl", "dt", "dd", "p", "b", "details", "summary", "table", "tr", "th", "td", "ul", "li", "fieldset",
    "legend", "label", "input",
}  # fmt: skip


class Parsed(HTMLParser):
    """`text` leaves out the facts' numbers, so that a marked sentence reads as it was given."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.hidden = [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.hidden = tag in ("sup", "style")

    def handle_endtag(self, tag):
        self.hidden = False

    def handle_data(self, data):
        self.text += "" if self.hidden else data

    def classes(self, wanted):
        return [attributes.get("class", "").split() for tag, attributes in self.tags if tag == wanted]


markup = st.lists(
    st.sampled_from(["<script>", "</dd>", "<img src=x>", "&amp;", '"', " dog ", "<!--"]), min_size=1, max_size=5
).map("".join)


@given(markup)
def test_markup_in_any_text_stays_text(explain, text):
    record = explain(PAIR | {"premise": text})
    record.update(explanation=f"E{text}", templates=[{"text": f"T{text}", "attention": 1.0}])
    record.word_attention = [(f"W{text}", [0.5] * len(record["facts"]))]
    page = Parsed(record._repr_html_())
    assert {tag for tag, _ in page.tags} <= OWN_TAGS
    assert all(f"{before}{text}" in page.text for before in ("Premise", "E", "T", "W"))


def test_the_view_links_phrases_marks_the_decider_and_maps_attention(explain):
    record = explain(PAIR)
    page = Parsed(record._repr_html_())
    for index, fact in enumerate(record["facts"]):
        marks = [classes for classes in page.classes("mark") if f"f{index}" in classes]
        assert len(marks) == bool(fact["premise"]) + bool(fact["hypothesis"]) and all(fact["label"] in m for m in marks)
    assert page.text.count("◀") == 1 and record["templates"][0]["text"] in page.text
    assert [word for word, _ in record.word_attention] == record["explanation"].split()
    heat = [tag for tag, attributes in page.tags if tag == "td" and "style" in attributes]
    assert len(heat) == len(record["facts"]) * len(record.word_attention)


def test_a_files_page_is_self_contained_and_filters_by_label(cli, checkpoint, explain, jsonl, tmp_path):
    rows = [*nli_rows()[:3], {"premise": "", "hypothesis": "x", "id": "<i>"}]
    cli("explain", "--model", checkpoint, "--input", jsonl(rows), "--html", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    page = Parsed(html)
    assert {tag for tag, _ in page.tags} <= OWN_TAGS and not any({"src", "href"} & set(a) for _, a in page.tags)
    labels = [record.get("label", "not explained") for record in explain(rows, errors="record")]
    for label, [group] in zip(labels, page.classes("article"), strict=True):
        assert f'id="{group}"> {label} ({labels.count(label)})' in html and f"article:not(.{group})" in html


def test_escape_sequences_do_not_reach_the_terminal(explain):
    assert "\x1b" not in record_text(explain({"premise": "\x1b[2Jnot", "hypothesis": "no\x1b[31m 3"}))


def test_a_deciding_fact_that_leans_elsewhere_shows_the_score_that_counted():
    phrase = {"text": "dog", "start": 0, "end": 3}
    aligned = {"premise": phrase, "label": "entailment", "scores": dict(zip(LABELS, (0.7, 0.0, 0.3), strict=True))}
    alone = {"premise": None, "label": "neutral", "scores": dict(zip(LABELS, (0.4, 0.6, 0.0), strict=True))}
    facts = [fact | {"hypothesis": phrase} for fact in (aligned, alone)]
    record = {"label": "contradiction", "decided_by": "facts", "scores": {"contradiction": 1.0}, "facts": facts}
    first, second = record_text(record | {"explanation": "No.", "warnings": []}).splitlines()[-2:]
    assert first.endswith("<- decides, with contradiction 0.3") and "decides" not in second
