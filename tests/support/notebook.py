"""A notebook in real JupyterLab, and the parts of the widget as a user finds them."""

from playwright.sync_api import expect

from tests.support import lab as jupyter


class Notebook:
    def __init__(self, lab, page):
        self.lab, self.page = lab, page
        self.name = lab.write(["", ""])
        lab.open(page, self.name)

    def python(self, code):
        """Run code in the kernel, beside the cells, and return what it printed."""
        printed, reply = self.page.evaluate(
            """async code => {
                const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
                const future = kernel.requestExecute({ code });
                let printed = "";
                future.onIOPub = ({ content }) => { if (content.name === "stdout") printed += content.text; };
                const reply = await future.done;
                return [printed, reply.content];
            }""",
            code,
        )
        assert reply["status"] == "ok", reply
        return printed.strip()

    def run(self, source, cell=0, wait=True):
        jupyter.write_cell(self.page, cell, source)
        jupyter.run_cell(self.page, cell, wait)
        return self.page.locator(".jp-Cell").nth(cell).locator(".jp-OutputArea")

    def debug(self, arguments, name="dbg", cell=0, verdict=":not([data-verdict=recording])"):
        output = self.run(f"{name} = onnxscope.debug({arguments})\n{name}", cell)
        output.locator(f"[data-verdict]{verdict}").wait_for()
        return Widget(output.locator("[data-onnxscope]"))

    def clear(self):
        for cell in range(2):
            jupyter.write_cell(self.page, cell, "")
        self.python("for name in {'dbg', 'other'} & set(globals()): globals().pop(name).close()")


class Widget:
    def __init__(self, root):
        self.root = root
        self.panel, self.stage = root.locator(".os-panel"), root.locator(".os-stage")
        self.verdict = root.locator("[data-verdict]")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def node(self, name):
        return self.stage.locator(f'[data-node="{name}"]')

    def label(self, name):
        return self.node(name).locator("> .os-slot text")

    def role(self, role):
        return self.root.locator(f"[data-role~={role}]")

    def is_at(self, name):
        expect(self.role("current")).to_have_attribute("data-node", name)

    def tab(self, name):
        tab = self.root.get_by_role("tab", name=name)
        tab.click()
        expect(tab).to_have_attribute("aria-selected", "true")

    def view(self, name):
        self.button(name).click()
        expect(self.button(name)).to_have_attribute("aria-pressed", "true")

    def find(self, query):
        search = self.root.get_by_label("Search", exact=True)
        search.fill(query)
        search.press("Enter")

    def shows(self, part):
        """Whether a part of the graph lies wholly on the stage."""
        inner, outer = part.bounding_box(), self.stage.bounding_box()
        return all(
            outer[start] <= inner[start] and inner[start] + inner[length] <= outer[start] + outer[length]
            for start, length in (("x", "width"), ("y", "height"))
        )
