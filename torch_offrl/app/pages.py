"""HTML pages. Everything put into one is escaped, so users' labels stay text."""

import jinja2


def render(template: str, **values: object) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("torch_offrl.app"), autoescape=True)
    return pages.get_template(template).render(**values)
