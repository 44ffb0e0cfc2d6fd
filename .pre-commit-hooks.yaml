- id: cudaplan-port
  name: the project's dependencies run on its GPUs
  description: Fails where `cudaplan port` would change a dependency file. Name the GPUs and the driver in `args`.
  entry: cudaplan port --check .
  language: python
  files: (?i)(pyproject\.toml|\.ya?ml|requirements.*\.(txt|in)|constraints.*\.txt)$
  pass_filenames: false
