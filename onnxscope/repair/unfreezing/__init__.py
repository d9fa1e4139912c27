"""Make a model whose sizes were frozen by its export follow its inputs."""
