"""The presets, shipped as `rvae_mri.configs`."""
