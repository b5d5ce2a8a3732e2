# A trainer and an inference pool, which differ in their size and in their tp.
meshes:
  trainer: {size: 4, tp: 2}
  rollout: {size: 3, offset: 4, tp: 3}
groups:
  weights: {union: [trainer, rollout]}
