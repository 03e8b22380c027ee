"""MPICH: tuning files, pinned topology trees and the selector."""
