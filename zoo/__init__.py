"""The bundled presets, one folder of data each. Installed as `kerasgen_presets`."""
