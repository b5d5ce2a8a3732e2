# The generator's tp must divide the model's attention heads: SmolLM2 has 9, and 3 for keys and values.
meshes:
  trainer: {size: 2}
  generator: {size: 3, offset: 2, tp: 3}
