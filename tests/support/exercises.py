"""For each exercise of the course: its right answer, and then slips that students are likely to make."""

ANSWERS = {
    "window-column": [28, -36, -9, 44, 12, 0, 20, 40],
    "crop-size": [[14, 15], [16, 15], [15, 14], [5, 7], [13, 15]],
    "silent-copy": [[1, 0, 6, 6], [1, 0, 0, 6], [1, 0, 1, 6], [1, 6, 6, 6], [0, 0, 0, 6]],
    "reshape-target": [[1, -1, 8], [1, 0, 8], [-1, 1, 8], [0, -1, 8], [-1, -1, 8], [1, -1, 0], [2, -1, 4]],
    "best-box": [9, 10, 6, 0, 16],
    "shortest-cache": [4, 3, 5, 0],
    "shared-norm": [5.85, 1e-6, 192, 1.82, 0.31, 5.9, 2.0, 9],
    "unread-frames": ["node_conv1d_1", "node_conv1d", "node_avg_pool1d_1", "node_conv1d_2", "Conv"],
    "two-frames": [38, 30, 37, 39],
    "silent-chunk": [6, 7, 9, 96, 2, 8, 12],
    "clip-length": [112, 113, 128],
    "loud-band": [3, 2, 4, 11, 0, 8],
    "quieter-clip": [3, 2, 4],
    "narrowed-number": ["/Mul", "/Add", "/Mod", "/Mul_1", "/Constant_1"],
    "slice-end": [-5, -4, -6, -(2**63) + 1],
    "ten-columns": [72, 69, 66, 78, 12],
    "first-difference": ["/level/Div", "/center/Sub", "/project/Gemm", "/hidden/Gemm", "/head/Gemm"],
    "repaired-score": [0.286, 0.196, 0.25, 0.143, -5.486, 0.126],
    "attended-token": [3, 4, 6, 7, 0, 9],
    "large-channel": [11, 12, 382, 20, 0],
}
