"""The widgets' JavaScript and CSS, and sample programs."""
