"""Write docs/rules.md from the rules themselves: python scripts/rules_page.py"""

from pathlib import Path

from onnxscope.diagnosis.rules import RULES

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
HEAD = """<!-- scripts/rules_page.py writes this page from the docstrings in onnxscope/diagnosis/rules/. -->

# Rules

Every finding in a report comes from one of these rules, and names it in brackets, as in `error[empty-slice]`.
`onnxscope explain empty-slice` prints the same text as this page. The [glossary](glossary.md) defines the
terms.

A rule's *kind* is a broader category, which a script can read as `finding.kind`. A finding usually has the
kind of its rule. These are the main exceptions:

- A zero that arrives as a number in a shape operand, such as the target of a Reshape, is `zero-in-shape`.
- A mismatch between two inputs is `bad-feed`.
- A float16 overflow that an ordinary run hides is `portability`, or `optimizer` if only the optimized run
  shows it.

| Rule | Kind | In short |
|---|---|---|
"""


def page() -> str:
    rules = [RULES[name] for name in sorted(RULES)]
    rows = [f"| [`{rule.name}`](#{rule.name}) | `{rule.kind}` | {rule.summary} |\n" for rule in rules]
    sections = []
    for rule in rules:
        lesson = f" Lesson: [{rule.lesson}](../notebooks/{rule.lesson})." if rule.lesson else ""
        closing = ((f"**Help:** {rule.help}." if rule.help else "") + lesson).strip()
        sections.append(f"\n## {rule.name}\n\n{rule.explanation}\n" + (f"\n{closing}\n" if closing else ""))
    return "".join([HEAD, *rows, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
