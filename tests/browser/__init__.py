"""Tests in real JupyterLab. As a package, they end their browser before other tests start theirs."""
