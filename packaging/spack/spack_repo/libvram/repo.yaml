repo:
  namespace: libvram
  api: v2.0
