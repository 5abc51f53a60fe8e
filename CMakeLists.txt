cmake_minimum_required(VERSION 3.28.0...3.28.0)
project(ChronoReg)

# The addresses are placeholders until the repository is published: see docs/development.md.
# The catalog reads them as text, so they use no variables.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerChronoReg")
set(EXTENSION_CONTRIBUTORS "The ChronoReg developers")
set(EXTENSION_DESCRIPTION "Fast deformable registration for lung CT, tuned for each case with landmarks or without; registration networks, trained on your own scans; and a network that measures and locates change over time.")
set(EXTENSION_ICONURL "https://example.org/SlicerChronoReg/raw/main/ChronoReg.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerChronoReg/raw/main/docs/slicer_panel.png")
set(EXTENSION_DEPENDS "PyTorch")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

file(GLOB_RECURSE corelib_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} corelib/*.py)
file(GLOB_RECURSE corelib_resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} corelib/*)
list(FILTER corelib_resources EXCLUDE REGEX "\\.py$|/__pycache__/")
slicerMacroBuildScriptedModule(NAME corelib SCRIPTS ${corelib_scripts} RESOURCES ${corelib_resources})

add_subdirectory(OptFlowTuner)
add_subdirectory(CurriculumReg)
add_subdirectory(LongitudinalCompare)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
