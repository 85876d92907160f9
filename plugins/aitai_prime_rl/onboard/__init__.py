"""The program that runs on a GPU machine.

It is sent over SSH when a machine joins a run, and runs in prime-rl's own Python as the top-level
package `onboard`. So its imports are relative, and it uses nothing of aitai.
"""
