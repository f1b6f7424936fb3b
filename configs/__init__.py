"""Presets: absl flag files, named COMMAND_PRESET.flags."""
