"""One self-contained HTML file from a template. Those that extend `page.html` share its look."""

from unifiedqa_v2.evaluation.tables import FORMAT_COLOURS


def render_page(template: str, *, package: str = __package__, **values: object) -> bytes:
    """Looks in the `templates` folder of the package, then in ours. Every value is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, (package, __package__))]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(colours=FORMAT_COLOURS, **values)
    return page.encode(errors="replace")
