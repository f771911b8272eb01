repo:
  namespace: rmpi
  api: v2.2
