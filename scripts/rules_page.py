"""Write docs/rules.md from the rules themselves: python scripts/rules_page.py"""

from pathlib import Path

from onnxscope.diagnosis.rules import RULES

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
HEAD = """# Rules

Every finding comes from one of these rules. `onnxscope explain RULE` prints the same text. This page is
generated from `onnxscope/diagnosis/rules/` by `scripts/rules_page.py`.

A finding usually has its rule's kind. A zero that arrives as a number in a shape operand has `zero-in-shape`,
a mismatch between two feeds has `bad-feed`, and a float16 overflow that the plain run hides has
`portability`, or `optimizer` if only the optimized run shows it.

| Rule | Kind | In short |
|---|---|---|
"""


def page() -> str:
    rules = [RULES[name] for name in sorted(RULES)]
    rows = [f"| [`{rule.name}`](#{rule.name}) | `{rule.kind}` | {rule.summary} |\n" for rule in rules]
    sections = []
    for rule in rules:
        lesson = f" Lesson: [{rule.lesson}](../notebooks/{rule.lesson})." if rule.lesson else ""
        sections.append(f"\n## {rule.name}\n\n{rule.explanation}\n\n**Help:** {rule.help}.{lesson}\n")
    return "".join([HEAD, *rows, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
