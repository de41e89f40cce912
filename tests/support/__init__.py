"""Servers, sample files and checks that several test files share."""
