"""Elementary and special functions that stay accurate in float32."""
