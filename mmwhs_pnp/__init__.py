"""PnP-AdaNet (Dou et al., arXiv 1812.07907): the dilated segmenter, its router, critics and trainers."""
