"""MDT-Net (Song et al., arXiv 2203.06363): translation between OCT vendors."""
