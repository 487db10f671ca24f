class Origins:
    def record(self, value, loc, operands):
        return value

    def explain(self, error, loc, operands):
        return []
