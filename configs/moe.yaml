# Attention is tensor-parallel over pairs. The experts use the same eight ranks differently.
world_size: 8
mesh:
  tp: 2
  ep: 4
  etp: 1
