"""From symptoms to origins: findings and the report."""
