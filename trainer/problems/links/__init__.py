"""Link prediction: which nodes belong together?"""
