"""The drop-in for the convolutions and grid sampling of ``flex_gemm``."""
