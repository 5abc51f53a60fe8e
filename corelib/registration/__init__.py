"""Registration in memory: prepare the images, find a start, solve the flow."""

from corelib.registration.registering import Registration, register, register_with

__all__ = ["Registration", "register", "register_with"]
