"""For `blender --python`: a small, repeatable Cycles render of the default scene."""

import bpy

scene = bpy.context.scene
scene.render.engine = "CYCLES"
scene.render.resolution_x, scene.render.resolution_y = 160, 120
scene.render.resolution_percentage = 100
scene.render.image_settings.file_format = "BMP"
scene.cycles.samples = 8
scene.cycles.use_denoising = False
