mesh:
  tp: 2
  pp: 2
