# A trainer beside an inference pool with another size and another tp.
meshes:
  trainer: {size: 4, tp: 2}
  rollout: {size: 3, offset: 4, tp: 3}
groups:
  weights: {union: [trainer, rollout]}
