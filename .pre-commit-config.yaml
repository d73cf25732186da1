# The hooks use the pinned tools of `make setup`, so they agree with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: make lint
        language: system
        types_or: [python, jupyter]
        pass_filenames: false
      - id: pairs
        name: stored notebooks match their sources
        entry: .venv/bin/python -m pytest -q tests/book/test_chapters.py -m "not slow"
        language: system
        files: ^(notebooks|params)/
        pass_filenames: false
