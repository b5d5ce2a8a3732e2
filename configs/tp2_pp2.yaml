# Four ranks, or any multiple of four: dp takes what remains.
mesh:
  tp: 2
  pp: 2
