"""tinyfn"""
