from typer import Exit, echo


def command() -> None:
    """Check the GPU, its driver, optional packages, layer plugins and the cache.

    Exits with 1 if something is broken. A missing GPU or extra does not count as broken.

    \b
    pointdet doctor
    """
    from pointdet.checks.doctor import examine

    healthy = True
    for finding in examine():
        echo(finding)
        healthy &= finding.state != "broken"
    raise Exit(0 if healthy else 1)
