- id: trueup-check
  name: trueup check
  description: Checks the workflows listed under [tool.trueup].
  entry: trueup check
  args: [pyproject.toml]
  # The workflows are imported, so the check needs the project's own environment.
  language: system
  pass_filenames: false
  always_run: true
